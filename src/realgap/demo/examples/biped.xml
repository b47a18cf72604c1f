<mujoco model="biped">
  <!-- A 16 kg humanoid, 1.1 m tall, with six joints a leg, flat feet and one joint an arm. -->
  <compiler angle="radian"/>
  <default>
    <joint axis="0 1 0" armature="0.01" damping="0.1" frictionloss="0.1"/>
    <position kp="45" kv="1.1" forcerange="-45 45"/>
    <default class="yaw"><joint axis="0 0 1" range="-0.8 0.8"/></default>
    <default class="roll"><joint axis="1 0 0" range="-0.7 0.7"/></default>
    <default class="pitch"><joint range="-1.8 0.9"/></default>
    <default class="knee"><joint range="0 2.3"/></default>
    <default class="ankle"><joint range="-1.1 0.7"/></default>
    <default class="motor"><geom size="0.035" mass="0.6" contype="0" conaffinity="0"/></default>
    <default class="thigh"><geom type="capsule" size="0.032" fromto="0 0 -0.04 0 0 -0.23" mass="1.5"/></default>
    <default class="shin"><geom type="capsule" size="0.022" fromto="0 0 0 0 0 -0.19" mass="0.8"/></default>
    <default class="foot"><geom type="box" size="0.075 0.03 0.01" pos="0.02 0 -0.03" mass="0.3"/></default>
    <default class="arm"><geom type="capsule" size="0.022" fromto="0 0 0 0.03 0 -0.28" mass="0.6"/></default>
  </default>
  <worldbody>
    <body name="trunk" pos="0 0 0.63">
      <freejoint/>
      <geom type="box" size="0.06 0.11 0.15" pos="0 0 0.14" mass="6.3"/>
      <geom size="0.065" pos="0 0 0.38" mass="0.6"/>
      <body name="left_hip" pos="0 0.075 -0.06">
        <joint name="left_hip_yaw" class="yaw"/>
        <geom class="motor"/>
        <body name="left_hip_fork" pos="0 0 -0.03">
          <joint name="left_hip_roll" class="roll"/>
          <geom class="motor"/>
          <body name="left_thigh">
            <joint name="left_hip_pitch" class="pitch"/>
            <geom class="thigh"/>
            <body name="left_shin" pos="0 0 -0.25">
              <joint name="left_knee" class="knee"/>
              <geom class="shin"/>
              <body name="left_ankle" pos="0 0 -0.25">
                <joint name="left_ankle_pitch" class="ankle"/>
                <geom class="motor" size="0.022" mass="0.15"/>
                <body name="left_foot">
                  <joint name="left_ankle_roll" class="ankle" axis="1 0 0" range="-0.5 0.5"/>
                  <geom class="foot"/>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
      <body name="left_arm" pos="0 0.15 0.27">
        <joint name="left_shoulder" range="-2 2"/>
        <geom class="arm"/>
      </body>
      <body name="right_hip" pos="0 -0.075 -0.06">
        <joint name="right_hip_yaw" class="yaw"/>
        <geom class="motor"/>
        <body name="right_hip_fork" pos="0 0 -0.03">
          <joint name="right_hip_roll" class="roll"/>
          <geom class="motor"/>
          <body name="right_thigh">
            <joint name="right_hip_pitch" class="pitch"/>
            <geom class="thigh"/>
            <body name="right_shin" pos="0 0 -0.25">
              <joint name="right_knee" class="knee"/>
              <geom class="shin"/>
              <body name="right_ankle" pos="0 0 -0.25">
                <joint name="right_ankle_pitch" class="ankle"/>
                <geom class="motor" size="0.022" mass="0.15"/>
                <body name="right_foot">
                  <joint name="right_ankle_roll" class="ankle" axis="1 0 0" range="-0.5 0.5"/>
                  <geom class="foot"/>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
      <body name="right_arm" pos="0 -0.15 0.27">
        <joint name="right_shoulder" range="-2 2"/>
        <geom class="arm"/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <position joint="left_hip_yaw"/>
    <position joint="left_hip_roll"/>
    <position joint="left_hip_pitch"/>
    <position joint="left_knee" kp="70" kv="1.6"/>
    <position joint="left_ankle_pitch" kp="20" kv="0.5" forcerange="-20 20"/>
    <position joint="left_ankle_roll" kp="20" kv="0.5" forcerange="-20 20"/>
    <position joint="left_shoulder" kp="15" kv="0.6" forcerange="-10 10"/>
    <position joint="right_hip_yaw"/>
    <position joint="right_hip_roll"/>
    <position joint="right_hip_pitch"/>
    <position joint="right_knee" kp="70" kv="1.6"/>
    <position joint="right_ankle_pitch" kp="20" kv="0.5" forcerange="-20 20"/>
    <position joint="right_ankle_roll" kp="20" kv="0.5" forcerange="-20 20"/>
    <position joint="right_shoulder" kp="15" kv="0.6" forcerange="-10 10"/>
  </actuator>
  <keyframe>
    <key name="home" qpos="0 0 0.59 1 0 0 0 0 0 -0.4 0.8 -0.4 0 0 0 0 -0.4 0.8 -0.4 0 0"/>
  </keyframe>
</mujoco>
