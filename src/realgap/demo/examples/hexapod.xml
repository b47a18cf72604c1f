<mujoco model="hexapod">
  <!-- A 3 kg hexapod whose legs sprawl, with three joints each. -->
  <compiler angle="radian"/>
  <default>
    <joint axis="0 1 0" range="-1.3 1.3" armature="0.002" damping="0.03" frictionloss="0.02"/>
    <position kp="12" kv="0.2" forcerange="-4 4"/>
    <default class="swing"><joint axis="0 0 1" range="-0.8 0.8"/></default>
    <default class="knee"><joint range="-0.1 2.6"/></default>
    <default class="coxa"><geom size="0.018" pos="0.02 0 0" mass="0.08"/></default>
    <default class="femur"><geom type="capsule" size="0.011" fromto="0.015 0 0 0.1 0 0" mass="0.12"/></default>
    <default class="tibia"><geom type="capsule" size="0.007" fromto="0 0 0 0.14 0 0" mass="0.04"/></default>
    <default class="foot"><geom size="0.012" pos="0.16 0 0" mass="0.01"/></default>
  </default>
  <worldbody>
    <body name="trunk" pos="0 0 0.2">
      <freejoint/>
      <geom type="box" size="0.12 0.05 0.02" mass="1.5"/>
      <body name="front_left_coxa" pos="0.12 0.06 0" euler="0 0 1">
        <joint name="front_left_swing" class="swing"/>
        <geom class="coxa"/>
        <body name="front_left_femur" pos="0.04 0 0">
          <joint name="front_left_lift"/>
          <geom class="femur"/>
          <body name="front_left_tibia" pos="0.1 0 0">
            <joint name="front_left_knee" class="knee"/>
            <geom class="tibia"/>
            <geom class="foot"/>
          </body>
        </body>
      </body>
      <body name="front_right_coxa" pos="0.12 -0.06 0" euler="0 0 -1">
        <joint name="front_right_swing" class="swing"/>
        <geom class="coxa"/>
        <body name="front_right_femur" pos="0.04 0 0">
          <joint name="front_right_lift"/>
          <geom class="femur"/>
          <body name="front_right_tibia" pos="0.1 0 0">
            <joint name="front_right_knee" class="knee"/>
            <geom class="tibia"/>
            <geom class="foot"/>
          </body>
        </body>
      </body>
      <body name="middle_left_coxa" pos="0 0.09 0" euler="0 0 1.5708">
        <joint name="middle_left_swing" class="swing"/>
        <geom class="coxa"/>
        <body name="middle_left_femur" pos="0.04 0 0">
          <joint name="middle_left_lift"/>
          <geom class="femur"/>
          <body name="middle_left_tibia" pos="0.1 0 0">
            <joint name="middle_left_knee" class="knee"/>
            <geom class="tibia"/>
            <geom class="foot"/>
          </body>
        </body>
      </body>
      <body name="middle_right_coxa" pos="0 -0.09 0" euler="0 0 -1.5708">
        <joint name="middle_right_swing" class="swing"/>
        <geom class="coxa"/>
        <body name="middle_right_femur" pos="0.04 0 0">
          <joint name="middle_right_lift"/>
          <geom class="femur"/>
          <body name="middle_right_tibia" pos="0.1 0 0">
            <joint name="middle_right_knee" class="knee"/>
            <geom class="tibia"/>
            <geom class="foot"/>
          </body>
        </body>
      </body>
      <body name="back_left_coxa" pos="-0.12 0.06 0" euler="0 0 2.1416">
        <joint name="back_left_swing" class="swing"/>
        <geom class="coxa"/>
        <body name="back_left_femur" pos="0.04 0 0">
          <joint name="back_left_lift"/>
          <geom class="femur"/>
          <body name="back_left_tibia" pos="0.1 0 0">
            <joint name="back_left_knee" class="knee"/>
            <geom class="tibia"/>
            <geom class="foot"/>
          </body>
        </body>
      </body>
      <body name="back_right_coxa" pos="-0.12 -0.06 0" euler="0 0 -2.1416">
        <joint name="back_right_swing" class="swing"/>
        <geom class="coxa"/>
        <body name="back_right_femur" pos="0.04 0 0">
          <joint name="back_right_lift"/>
          <geom class="femur"/>
          <body name="back_right_tibia" pos="0.1 0 0">
            <joint name="back_right_knee" class="knee"/>
            <geom class="tibia"/>
            <geom class="foot"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <position joint="front_left_swing"/>
    <position joint="front_left_lift"/>
    <position joint="front_left_knee"/>
    <position joint="front_right_swing"/>
    <position joint="front_right_lift"/>
    <position joint="front_right_knee"/>
    <position joint="middle_left_swing"/>
    <position joint="middle_left_lift"/>
    <position joint="middle_left_knee"/>
    <position joint="middle_right_swing"/>
    <position joint="middle_right_lift"/>
    <position joint="middle_right_knee"/>
    <position joint="back_left_swing"/>
    <position joint="back_left_lift"/>
    <position joint="back_left_knee"/>
    <position joint="back_right_swing"/>
    <position joint="back_right_lift"/>
    <position joint="back_right_knee"/>
  </actuator>
  <keyframe>
    <key name="home" qpos="0 0 0.15 1 0 0 0 0 -0.2 1.6 0 -0.2 1.6 0 -0.2 1.6 0 -0.2 1.6 0 -0.2 1.6 0 -0.2 1.6"/>
  </keyframe>
</mujoco>
